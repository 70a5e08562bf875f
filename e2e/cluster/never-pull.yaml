# The cluster has no route out. With this, a missing image is ErrImageNeverPull at once, and an
# image that was loaded runs even under `imagePullPolicy: Always`.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: never-pull}
spec:
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{
            containers: object.spec.?containers.orValue([]).map(c,
              Object.spec.containers{name: c.name, imagePullPolicy: 'Never'}),
            initContainers: object.spec.?initContainers.orValue([]).map(c,
              Object.spec.initContainers{name: c.name, imagePullPolicy: 'Never'}),
            ephemeralContainers: object.spec.?ephemeralContainers.orValue([]).map(c,
              Object.spec.ephemeralContainers{name: c.name, imagePullPolicy: 'Never'})}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: never-pull}
spec: {policyName: never-pull}
