// Package gate decides whether a volume may be detached from a node. It has no client and no clock:
// Decide takes an Input and the current time, and returns a Decision.
//
//	gate.go         the order of the checks, the overrides, and the maximum age of an observation
//	checks.go       is the volume in use, and can its VolumeAttachment (VA) be handed back? Is a settle window open?
//	freeze.go       has an operator frozen detaches?
//	unconfirmed.go  has kubelet, the backend or the cloud confirmed the unmount? If not, may the detach be forced?
//	status.go       is the Node's status current, or may it come from a snapshot of etcd?
//	node.go         the state of a Node, and the definition of an outage
//	probe.go        the result of asking the backend, and how long results must agree
//	evidence.go     the text that is logged with each ControllerUnpublishVolume call
package gate
