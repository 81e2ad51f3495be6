package sim

import "slices"

func script(sentence string, do func(Place) bool) Rule {
	return Rule{sentence, Scripted, perLink, Wide, do}
}

// scripted are what a transcript has happen to pods, nodes and machines.
var scripted = []Rule{
	script("a bare pod arrives", func(p Place) bool { return p.arrive(noOwner, 0) }),
	script("the pod is deleted", func(p Place) bool { return p.turn(evicted, running) }),
	script("the pod starts anew", func(p Place) bool { return when(p.pod(Pod.writes) != nil, func() { p.restartPods(false) }) }),

	script("kubelet restarts, and ends the force-deleted pod without a report", func(p Place) bool {
		return when(p.turn(absent, ghost), func() { p.plug.Unmounting = true })
	}),
	script("the pod tolerates every taint", func(p Place) bool { return p.pod(Pod.writes) != nil && set(&p.pod(Pod.writes).Tolerant, true) }),
	script("the pod waits to run anew", func(p Place) bool {
		pod := p.pod(Pod.writes)
		return when(pod != nil, func() { pod.Phase, pod.Machine, pod.HasRun = pending, 0, true })
	}),

	script("EC2 keeps calling the machine off", func(p Place) bool { return set(&p.machine.Slandered, true) }),
	script("EC2 takes that back", func(p Place) bool { return set(&p.machine.Slandered, false) }),
	script("EC2 may not be asked about the machine", func(p Place) bool { return set(&p.machine.Unasked, true) }),
	script("the machine starts, and kubelet is yet to", func(p Place) bool { return when(set(&p.machine.Stopped, false), func() { p.restartPods(true) }) }),
	script("the operator taints the node out-of-service", func(p Place) bool { return set(&p.node.OutOfService, true) }),
	script("kubelet's clock is 10 minutes fast", func(p Place) bool {
		p.node.ClockOffset = 600
		p.postStatus()
		return true
	}),
	script("kubelet's clock is corrected", func(p Place) bool {
		p.node.ClockOffset, p.node.Rewound = 0, false
		p.node.Heartbeat = p.getKubeletTime()
		return true
	}),
	script("a driver upgrade gives the instance a new node ID", func(p Place) bool {
		p.machine.FormerID = p.id().String()
		p.machine.Generation++
		p.node.ID = p.id()
		return true
	}),
	script("kubelet reports the old mount", func(p Place) bool {
		index := slices.IndexFunc(p.Pods, func(pod Pod) bool { return pod.Phase == ghost && int(pod.Machine) == p.M })
		return when(index >= 0, func() { p.Pods[index].Node, p.node.InUse = uint8(p.N), p.node.InUse|p.Pods[index].Volumes })
	}),
	script("the cloud removes its taint", func(p Place) bool { return set(&p.node.Shutdown, false) }),
	script("the cloud's taint is wrong", func(p Place) bool { return set(&p.node.Shutdown, true) }),
	script("the controller manager does not manage the node", func(p Place) bool { return set(&p.node.Unmanaged, true) }),
	script("the instance is deleted under its Node", func(p Place) bool { return when(!p.machine.Terminated, p.endMachine) }),
	script("EC2 shows a detach that nobody here asked for", func(p Place) bool { return p.plug.Plugged && set(&p.plug.Busy, true) }),
	script("the node gets a new ID", func(p Place) bool {
		spare := p.on(p.V, p.N, (p.M+len(p.Nodes))%len(p.Machines))
		*spare.machine = Machine{Generation: spare.machine.Generation + 1}
		p.node.ID = spare.id()
		return true
	}),
	script("the node is another name of a's machine", func(p Place) bool { return when(p.N > 0, func() { p.node.ID = p.Nodes[0].ID }) }),
	{"somebody attaches the volume in the backend", Scripted, perPlug, Wide, func(p Place) bool { return set(&p.plug.Plugged, true) }},

	script("the backend drops the volume, whether or not that can be seen", func(p Place) bool { return when(p.plug.Plugged, func() { p.unplug(false) }) }),
}
