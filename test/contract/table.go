// Package contract is what Holdfast assumes of the Cinder and EBS drivers, as
// one table. It runs on the simulated drivers and on the real ones.
package contract

import (
	"context"
	"fmt"
	"strings"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/cloud/ec2"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// Kind is a driver.
type Kind string

// The kinds.
const (
	Cinder       Kind = "Cinder"
	CinderDirect Kind = "Cinder in direct mode"
	EBS          Kind = "EBS"
)

// Replies is one row for one driver. The calls name the machine "here".
//
// Publish and Unpublish give the gRPC code, or "waits", and after the arrow
// where the volume ends up. Probe and Listing give the machine that they name.
// For EBS, Probe is DescribeVolumes, with the attachment's state, and Machine is DescribeInstances.
type Replies struct{ Publish, Unpublish, Probe, Listing, Machine string }

func onCinder(publish, unpublish, probe, listing string) Replies {
	return Replies{Publish: publish, Unpublish: unpublish, Probe: probe, Listing: listing}
}

func onEC2(publish, unpublish, probe, machine string) Replies {
	return Replies{Publish: publish, Unpublish: unpublish, Probe: probe, Machine: machine}
}

// Row is a situation, and each driver's replies in it.
type Row struct {
	Name    string
	arrange func(*scene)
	Replies map[Kind]Replies
}

func on(state cloud.State, attached bool) func(*scene) {
	return func(s *scene) {
		s.Set(s.handle, s.here, attached)
		s.Put(s.here, state)
	}
}

func forEachKind(cinder, direct, ebs Replies) map[Kind]Replies {
	return map[Kind]Replies{Cinder: cinder, CinderDirect: direct, EBS: ebs}
}

func startOperation(status cloud.VolumeStatus) func(*scene) {
	return func(s *scene) {
		s.Set(s.handle, s.here, status != cloud.Reserved)
		s.direct.StartOperation(s.handle, status)
	}
}

// publishWithoutStaging leaves the attachment as it is until kubelet calls NodeStageVolume.
func publishWithoutStaging(s *scene) { tools.Check(s.t, s.call(context.Background(), publish)) }

// enableMultiAZ replaces "here" with a machine in the volume's standby zone.
func enableMultiAZ(s *scene) {
	account := s.Cloud.(cloud.EC2)
	account.EnableMultiAZ(s.handle)
	s.multiAZ, s.here = true, account.NewStandbyMachine()
}

// The rows that can run beside no other.
const (
	revoked         = "wrong credentials"
	instancesDenied = "attached, and only the sidecar is denied DescribeInstances"
)

// Rows is the contract.
var Rows = []Row{
	{"free", func(*scene) {}, forEachKind(
		onCinder("OK → here", "OK → free", "none", "none"),
		onCinder("OK → here, unstaged", "OK → free", "none", "none"),
		onEC2("OK → here", "OK → free", "none", "running"))},
	{"attached here", func(s *scene) { s.Set(s.handle, s.here, true) }, forEachKind(
		onCinder("OK → here", "OK → free", "here", "here"),
		onCinder("OK → here", "OK → free", "here", "here"),
		onEC2("OK → here", "OK → free", "here, attached", "running"))},
	{"attached elsewhere", func(s *scene) { s.Set(s.handle, s.NewMachine(), true) }, forEachKind(
		onCinder("Internal → elsewhere", "OK → elsewhere", "elsewhere", "elsewhere"),
		onCinder("OK → here, unstaged", "OK → elsewhere", "elsewhere", "elsewhere"),
		onEC2("Internal → elsewhere", "OK → elsewhere", "elsewhere, attached", "running"))},
	{"published here, and not staged", publishWithoutStaging, map[Kind]Replies{
		CinderDirect: onCinder("FailedPrecondition → here, unstaged", "OK → here, unstaged", "none", "none")}},
	{"published elsewhere, and not staged", func(s *scene) {
		publishWithoutStaging(s)
		s.here = s.NewMachine()
	}, map[Kind]Replies{
		CinderDirect: onCinder("FailedPrecondition → elsewhere, unstaged", "OK → elsewhere, unstaged", "none", "none")}},
	{"reserved", startOperation(cloud.Reserved), map[Kind]Replies{
		CinderDirect: onCinder("FailedPrecondition → free", "OK → free", "none", "none")}},
	{"attached here, extending", startOperation(cloud.Extending), map[Kind]Replies{
		CinderDirect: onCinder("OK → here, unstaged", "OK → free", "here", "here")}},
	{"attached here, backing up", startOperation(cloud.BackingUp), map[Kind]Replies{
		CinderDirect: onCinder("OK → here, unstaged", "OK → free", "here", "here")}},
	{"attached elsewhere, and no Node here", func(s *scene) {
		s.direct.SetRegistered(s.here, false)
		s.Set(s.handle, s.NewMachine(), true)
	}, map[Kind]Replies{
		CinderDirect: onCinder("Internal → free", "OK → elsewhere", "elsewhere", "elsewhere")}},
	{"Multi-AZ, free, standby replica here", enableMultiAZ, map[Kind]Replies{
		EBS: onEC2("OK → here, failed over", "OK → free", "none", "running")}},
	{"Multi-AZ, attached elsewhere, standby replica here", func(s *scene) {
		s.Set(s.handle, s.here, true)
		enableMultiAZ(s)
	}, map[Kind]Replies{
		EBS: onEC2("Internal → elsewhere, failed over", "OK → elsewhere", "elsewhere, attached", "running")}},
	{"attaching, and the caller has given up", func(s *scene) { s.begin(publish)() }, forEachKind(
		onCinder("Internal → here", "Internal → here", "none", "none"),
		onCinder("FailedPrecondition → here, unstaged", "OK → here, unstaged", "none", "none"),
		onEC2("waits → here", "waits → free", "here, attaching", "running"))},
	{"attaching for over 90 s", func(s *scene) {
		s.begin(publish)()
		s.Cloud.(cloud.EC2).Backdate(s.handle)
	}, map[Kind]Replies{
		EBS: onEC2("Internal → free", "waits → free", "here, attaching", "running")}},
	{"detaching, and the caller has given up", func(s *scene) { s.begin(unpublish)() }, forEachKind(
		onCinder("Internal → free", "waits → free", "here", "here"),
		onCinder("OK → free", "waits → free", "here", "here"),
		onEC2("waits → free", "waits → free", "here, detaching", "running"))},
	{"busy, and the caller has given up", func(s *scene) { s.beginWith(unpublish, s.Cloud.(cloud.EC2).Jam)() }, map[Kind]Replies{
		EBS: onEC2("waits → free", "waits → free", "here, busy", "running")}},
	{"during a Publish call", func(s *scene) { s.begin(publish) }, forEachKind(
		onCinder("Internal → here", "Internal → here", "none", "none"),
		onCinder("FailedPrecondition → here, unstaged", "OK → here, unstaged", "none", "none"),
		onEC2("Aborted → here", "Aborted → here", "here, attaching", "running"))},
	{"during an Unpublish call", func(s *scene) { s.begin(unpublish) }, forEachKind(
		onCinder("Internal → free", "waits → free", "here", "here"),
		onCinder("OK → free", "waits → free", "here", "here"),
		onEC2("Aborted → free", "Aborted → free", "here, detaching", "running"))},
	{"volume deleted", func(s *scene) { s.RemoveVolume(s.handle) }, forEachKind(
		onCinder("NotFound → free", "OK → free", "NotFound", "omitted"),
		onCinder("NotFound → free", "OK → free", "NotFound", "omitted"),
		onEC2("NotFound → free", "OK → free", "omitted", "running"))},
	{"volume deleted, with `isMultiAz: false` in its attributes", func(s *scene) {
		s.RemoveVolume(s.handle)
		s.volumeContext = map[string]string{"isMultiAz": "false"}
	}, map[Kind]Replies{
		EBS: onEC2("Internal → free", "OK → free", "omitted", "running")}},
	{"free, machine stopped", on(cloud.Stopped, false), forEachKind(
		onCinder("OK → here", "OK → free", "none", "none"),
		onCinder("OK → here, unstaged", "OK → free", "none", "none"),
		onEC2("OK → here", "OK → free", "none", "stopped"))},
	{"attached, machine stopped", on(cloud.Stopped, true), forEachKind(
		onCinder("OK → here", "OK → free", "here", "here"),
		onCinder("OK → here", "OK → free", "here", "here"),
		onEC2("OK → here", "OK → free", "here, attached", "stopped"))},
	{"attached, machine hibernated", on(cloud.Hibernated, true), map[Kind]Replies{
		EBS: onEC2("OK → here", "OK → free", "here, attached", "stopped, to hibernate")}},
	{"was attached, machine deleted", on(cloud.Deleted, true), forEachKind(
		onCinder("NotFound → free", "OK → free", "none", "none"),
		onCinder("OK → here", "OK → free", "here", "here"),
		onEC2("Internal → free", "OK → free", "none", "terminated"))},
	{"attached, machine shelved", on(cloud.Shelved, true), map[Kind]Replies{
		Cinder:       onCinder("Internal → free", "Internal → free", "none", "none"),
		CinderDirect: onCinder("OK → here", "OK → free", "here", "here")}},
	{"attached, machine resizing", on(cloud.Resizing, true), map[Kind]Replies{
		Cinder: onCinder("Internal → here", "Internal → here", "none", "none")}},
	{"free, machine full", func(s *scene) {
		for range ec2.Slots {
			s.Set(s.NewVolume(), s.here, true)
		}
	}, map[Kind]Replies{
		EBS: onEC2("ResourceExhausted → free", "OK → free", "none", "running")}},
	{instancesDenied, func(s *scene) {
		s.Set(s.handle, s.here, true)
		s.resume = s.Cloud.(cloud.EC2).DenyInstances()
	}, map[Kind]Replies{
		EBS: onEC2("OK → here", "OK → free", "here, attached", "UnauthorizedOperation")}},
	{revoked, func(s *scene) {
		s.Set(s.handle, s.here, true)
		s.resume = s.Revoke()
	}, forEachKind(
		onCinder("Internal → here", "Internal → here", "Internal", "Internal"),
		onCinder("Internal → here", "Internal → here", "Internal", "Internal"),
		onEC2("Internal → here", "Internal → here", "AuthFailure", "AuthFailure"))},
}

// Markdown returns the rows of one driver, as the docs show them.
func Markdown(kind Kind) string {
	var table strings.Builder
	for _, row := range Rows {
		if r, ok := row.Replies[kind]; ok {
			fmt.Fprintf(&table, "| %s | %s | %s | %s | %s |\n", row.Name, r.Publish, r.Unpublish, r.Probe, r.Listing+r.Machine)
		}
	}
	return table.String()
}
