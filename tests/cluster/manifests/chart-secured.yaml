# Everything that the chart can secure by itself, after chart-injector.yaml.
global:
  tls: {enabled: true, enableAutoEncrypt: true}
  acls: {manageSystemACLs: true, resources: null}
  gossipEncryption: {autoGenerate: true}
