apiVersion: v1
kind: Service
metadata: {name: backend, namespace: shop, labels: {test: extensions}}
spec: {type: ExternalName, externalName: backend.invalid}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: guard, labels: {test: extensions}}
webhooks:
  - name: guard.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig: {service: {name: backend, namespace: shop}}
    rules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: ["*"]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: guard, labels: {test: extensions}}
webhooks:
  - name: guard.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig: {url: "https://mutating.invalid/"}
    rules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: ["*"]}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.metrics.example.com, labels: {test: extensions}}
spec:
  group: metrics.example.com
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {name: backend, namespace: shop}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com, labels: {test: extensions}}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {name: backend, namespace: shop}}}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata: {name: extensions}
spec:
  resourceSelectors:
    - {apiVersion: v1, kind: Service, labelSelector: &labels {matchLabels: {test: extensions}}}
    - {apiVersion: v1, kind: ConfigMap, labelSelector: *labels}
    - {apiVersion: example.com/v2, kind: Widget}
    - {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration}
    - {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration}
    - {apiVersion: apiregistration.k8s.io/v1, kind: APIService}
    - {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition}
