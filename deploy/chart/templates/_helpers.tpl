{{- /* The objects of a plain manifest, as {items: [...]}. Takes the root context and the file's name. */ -}}
{{- define "marline.read" -}}
{{- $path := printf "manifests/%s" (last .) -}}
{{- $text := (first .).Files.Get $path | required (printf "the chart lacks %s" $path) -}}
{{- $objects := list -}}
{{- range regexSplit "(?m)^---\\s*$" $text -1 -}}
  {{- $object := fromYaml . -}}
  {{- if not $object.kind }}{{ fail (printf "%s holds something other than objects" $path) }}{{ end -}}
  {{- $objects = append $objects $object -}}
{{- end -}}
{{- dict "items" $objects | toJson -}}
{{- end -}}

{{- /*
A hook that upgrades the CRDs, which Helm only installs. They cannot be templates: Helm would refuse the ones that are
there already, and could not make the default objects of their kinds in the same release. Takes marline's pod spec.
*/ -}}
{{- define "marline.upgradeCRDs" -}}
{{- $container := pick (first .containers) "name" "image" "resources" "securityContext" "terminationMessagePolicy" -}}
{{- $_ := set $container "args" (list "setup" "--crds-only") -}}
{{- $pod := omit . "topologySpreadConstraints" "volumes" -}}
{{- $_ = set $pod "containers" (list $container) -}}
{{- $_ = set $pod "restartPolicy" "Never" -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: marline-upgrade-crds
  namespace: marline-system
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec: {{ toJson $pod }}
{{- end -}}
