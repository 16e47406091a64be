{{- range (include "marline.read" (list $ "keep.yaml") | fromJson).items }}
---
{{ toYaml . }}
{{- end }}
