use crate::fixture::assert_codes;

#[test]
fn what_the_api_server_refuses_in_a_webhook_is_an_error() {
    assert_codes(&[
        ("hook: {generateName: example.com}", "invalid-webhook-name"),
        ("hook: {generateName: Default.example.com}", "invalid-webhook-name"),
        ("hook: {generateName: convert.example.com}", "duplicate-webhook"),
        ("hook: {deploymentName: gears}", "unknown-deployment"),
        ("hook: {type: Mutating}", "wrong-type"),
        ("hook: {type: null}", "wrong-type"),
        ("hook: {sideEffects: Some}", "invalid-side-effects"),
        ("hook: {sideEffects: null}", "invalid-side-effects"),
        ("hook: {timeoutSeconds: 0}", "invalid-timeout"),
        ("hook: {timeoutSeconds: 31}", "invalid-timeout"),
        ("hook: {failurePolicy: fail}", "invalid-policy"),
        ("hook: {matchPolicy: Any, reinvocationPolicy: Always}", "invalid-policy invalid-policy"),
        ("hook: {admissionReviewVersions: []}", "invalid-review-versions"),
        ("hook: {admissionReviewVersions: [v1, v1]}", "invalid-review-versions"),
        ("hook: {admissionReviewVersions: [v1, V2]}", "invalid-review-versions"),
        ("converter: {admissionReviewVersions: [v2]}", "invalid-review-versions"),
        ("hook: {webhookPath: mutate}", "invalid-path"),
        ("hook: {webhookPath: //}", "invalid-path"),
        ("converter: {webhookPath: /to_v2}", "invalid-path"),
        ("hook: {containerPort: 65536}", "invalid-port"),
        ("hook: {containerPort: 8443, targetPort: -1}", "invalid-port"),
        ("hook: {containerPort: 8443, targetPort: '9443'}", "invalid-port"),
        ("hook: {targetPort: 8443}", "port-conflict"),
        ("hook: {objectSelector: {matchLabels: {'a b': c}}}", "invalid-label"),
        ("hook: {objectSelector: {matchExpressions: [{key: a, operator: In}]}}", "invalid-selector"),
    ]);
}

#[test]
fn what_the_api_server_refuses_in_a_rule_is_an_error() {
    assert_codes(&[
        ("rule: {operations: [PATCH]}", "invalid-operation"),
        ("rule: {operations: []}", "invalid-rule"),
        ("rule: {apiGroups: null, apiVersions: ['']}", "invalid-rule invalid-rule"),
        ("rule: {scope: Global}", "invalid-rule"),
        ("rule: {operations: ['*', CREATE]}", "mixed-wildcard"),
        ("rule: {apiVersions: [v1, '*']}", "mixed-wildcard"),
        ("rule: {resources: ['*', widgets]}", "mixed-wildcard"),
        ("rule: {resources: [widgets, '*/*']}", "mixed-wildcard"),
        ("rule: {resources: [widgets/*, widgets/status]}", "mixed-wildcard"),
        ("rule: {resources: ['*/status', widgets/status]}", "mixed-wildcard"),
    ]);
}

#[test]
fn what_the_api_server_accepts_passes() {
    assert_codes(&[
        ("hook: {admissionReviewVersions: [v2alpha1, v1beta1], timeoutSeconds: 30, webhookPath: /a.b/c/}", ""),
        ("hook: {containerPort: 8443, targetPort: null}", ""),
        ("hook: {type: ValidatingAdmissionWebhook, reinvocationPolicy: Always}", ""),
        ("converter: {generateName: convert, sideEffects: Some}", ""),
        ("rule: {resources: ['*', widgets/status]}", ""),
        ("rule: {resources: [widgets, '*']}", ""),
        ("rule: {resources: [widgets/status, widgets/*]}", ""),
    ]);
}

#[test]
fn rules_that_could_lock_the_cluster_are_forbidden() {
    assert_codes(&[
        ("rule: {apiGroups: ['*']}", "forbidden-rule"),
        ("rule: {apiGroups: [example.com, operators.coreos.com]}", "forbidden-rule"),
        ("rule: {apiGroups: [admissionregistration.k8s.io], resources: ['*']}", "forbidden-rule"),
        ("rule: {apiGroups: [admissionregistration.k8s.io], resources: ['*/*']}", "forbidden-rule"),
        (
            "rule: {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations]}",
            "forbidden-rule",
        ),
        (
            "rule: {apiGroups: [admissionregistration.k8s.io], resources: [ValidatingWebhookConfiguration]}",
            "forbidden-rule",
        ),
        ("rule: {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies]}", ""),
    ]);
}

#[test]
fn conversion_needs_an_owned_crd_and_all_namespaces() {
    assert_codes(&[
        ("converter: {conversionCRDs: [widgets.example.com, gears.example.com]}", "conversion-unowned-crd"),
        ("converter: {conversionCRDs: [widgets.example.com, widgets.example.com]}", "conversion-repeated-crd?"),
        ("converter: {conversionCRDs: []}", "conversion-undeclared? conversion-without-crds placeholder-ca-bundle?"),
        ("spec: {installModes: [{type: OwnNamespace, supported: true}]}", "conversion-install-modes"),
        ("hook: {conversionCRDs: [widgets.example.com]}", "conversion-ignored?"),
    ]);
}

#[test]
fn gaps_in_service_are_warnings() {
    assert_codes(&[
        ("deployment: {spec: {strategy: {type: Recreate}}}", "rollout-gap?"),
        ("deployment: {spec: {strategy: {rollingUpdate: {maxSurge: 0}}}}", "rollout-gap?"),
        ("deployment: {spec: {strategy: {rollingUpdate: {maxSurge: 0%}}}}", "rollout-gap?"),
        ("deployment: {spec: {template: {spec: {hostNetwork: true}}}}", "no-room-to-drain?"),
        ("deployment: {spec: {replicas: 2, strategy: {rollingUpdate: {maxUnavailable: 1}}}}", ""),
        ("container: {readinessProbe: null}", "no-readiness-probe?"),
        ("hook: {containerPort: 8443, targetPort: other}", "undeclared-port?"),
        ("hook: {rules: []}", "no-rules?"),
        (&format!("hook: {{generateName: {}.example.com}}", "a".repeat(60)), "long-webhook-name?"),
        ("rule: {apiGroups: [''], resources: [pods]}", "intercepts-itself?"),
        ("rule: {apiGroups: [apps], resources: ['*']}", "intercepts-itself?"),
        ("rule: {apiGroups: [''], resources: [pods/exec]}", ""),
        ("rule: {apiGroups: [''], resources: [pods]}\nhook: {failurePolicy: Ignore}", ""),
        ("rule: {apiGroups: [''], resources: [pods]}\nhook: {objectSelector: {matchLabels: {app: other}}}", ""),
    ]);
}
