apiVersion: v2
name: consul-tender
description: The permissions that the consul-tender sidecar needs beside the official Consul chart
type: application
version: 0.1.0
appVersion: 0.1.0
