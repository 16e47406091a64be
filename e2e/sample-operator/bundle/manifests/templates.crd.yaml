apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: templates.sample.example.com
spec:
  group: sample.example.com
  scope: Namespaced
  names:
    kind: Template
    listKind: TemplateList
    plural: templates
    singular: template
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [container, scale]
              properties:
                container:
                  type: object
                  required: [image]
                  properties:
                    image:
                      type: string
                scale:
                  type: object
                  required: [replicas]
                  properties:
                    replicas:
                      type: integer
                      minimum: 0
    - name: v1alpha1
      served: true
      storage: false
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image, replicas]
              properties:
                image:
                  type: string
                replicas:
                  type: integer
                  minimum: 0
