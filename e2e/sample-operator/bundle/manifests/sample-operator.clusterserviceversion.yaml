apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: sample-operator.v1.0.0
  annotations:
    capabilities: Basic Install
    alm-examples: |-
      [
        {
          "apiVersion": "sample.example.com/v1",
          "kind": "Template",
          "metadata": {"name": "web"},
          "spec": {"container": {"image": "example.com/web:1"}, "scale": {"replicas": 3}}
        },
        {
          "apiVersion": "sample.example.com/v1alpha1",
          "kind": "Template",
          "metadata": {"name": "old-web"},
          "spec": {"image": "example.com/web:1", "replicas": 3}
        }
      ]
spec:
  displayName: Sample Operator
  description: Guards Templates with a validating, a defaulting and a conversion webhook.
  version: 1.0.0
  minKubeVersion: 1.30.0
  provider:
    name: marline
  installModes:
    - {type: OwnNamespace, supported: false}
    - {type: SingleNamespace, supported: false}
    - {type: MultiNamespace, supported: false}
    - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
      - name: templates.sample.example.com
        kind: Template
        version: v1
        displayName: Template
        description: An image and a number of replicas, fixed once created.
      - name: templates.sample.example.com
        kind: Template
        version: v1alpha1
        displayName: Template
        description: The same, in its earlier, flat shape.
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: sample-operator
          rules:
            - apiGroups: [""]
              resources: [configmaps]
              verbs: [get, list, watch]
      clusterPermissions:
        - serviceAccountName: sample-operator
          rules:
            - apiGroups: [sample.example.com]
              resources: [templates]
              verbs: [get, list, watch, patch]
      deployments:
        - name: sample-operator
          spec:
            replicas: 1
            selector:
              matchLabels:
                app: sample-operator
            template:
              metadata:
                labels:
                  app: sample-operator
              spec:
                serviceAccountName: sample-operator
                terminationGracePeriodSeconds: 5
                containers:
                  - name: manager
                    image: example.com/operators/sample:1.0.0
                    args:
                      - --admission-port=9443
                      - --conversion-port=9444
                      - --api-group=sample.example.com
                    ports:
                      - {name: admission, containerPort: 9443}
                      - {name: conversion, containerPort: 9444}
                      - {name: health, containerPort: 8081}
                    readinessProbe:
                      httpGet: {path: /readyz, port: health}
                      periodSeconds: 1
  webhookdefinitions:
    - type: ValidatingAdmissionWebhook
      generateName: validate.sample.example.com
      deploymentName: sample-operator
      containerPort: 443
      targetPort: 9443
      webhookPath: /validate
      admissionReviewVersions: [v1]
      failurePolicy: Fail
      sideEffects: None
      rules:
        - apiGroups: [sample.example.com]
          apiVersions: [v1]
          resources: [templates]
          operations: [CREATE, UPDATE]
    - type: MutatingAdmissionWebhook
      generateName: default.sample.example.com
      deploymentName: sample-operator
      containerPort: 443
      targetPort: 9443
      webhookPath: /default
      admissionReviewVersions: [v1]
      failurePolicy: Fail
      sideEffects: None
      rules:
        - apiGroups: [sample.example.com]
          apiVersions: [v1]
          resources: [templates]
          operations: [CREATE]
    - type: ConversionWebhook
      generateName: convert.sample.example.com
      deploymentName: sample-operator
      containerPort: 8443
      targetPort: conversion
      webhookPath: /convert
      admissionReviewVersions: [v1]
      sideEffects: None
      conversionCRDs: [templates.sample.example.com]
