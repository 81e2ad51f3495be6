package world

// Readmit has the kubelet take up a stopped pod whose object a restore of etcd has brought back.
func (p *Pod) Readmit() *Pod { return p.w.admit(p.Object(), p.Volume, p.Node) }
