#!/bin/sh
# No pod needs a network of its own, but containerd starts none without an address.
echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0"}], "ips": [{"version": "4", "address": "10.1.0.2/32", "interface": 0}]}'
