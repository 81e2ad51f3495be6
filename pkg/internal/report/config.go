package report

import (
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// Config is what the plugin needs of plan.Config to run the planner as the sidecar does.
type Config struct {
	Mode                 string
	Policy               Policy
	RetryStart, RetryMax time.Duration

	Attaches, Trusted, SeesDetaching, SeesNodes, OnlyReports, ReadsPods               bool
	HandsBack, FreesLostNodes, DeletesStale, Brakes, Remakes, MarksPods, RestartsPods bool
	FailsOver                                                                         bool `json:",omitempty"`
}

// Policy is the same for gate.Policy.
type Policy struct {
	Unconfirmed               string
	OutageHold                time.Duration
	ExemptDrained, ExemptGone bool
}

// ConfigOf is the reverse of Config.Plan.
func ConfigOf(c plan.Config) Config {
	p := c.Policy
	return Config{
		Mode: string(c.Mode), RetryStart: c.Retry.Start, RetryMax: c.Retry.Max,
		Policy:   Policy{Unconfirmed: string(p.Unconfirmed), OutageHold: p.OutageHold, ExemptDrained: p.ExemptDrained, ExemptGone: p.ExemptGone},
		Attaches: c.SupportsPublish, Trusted: c.ProbeReportsNodes, SeesDetaching: c.ProbeReportsDetaching, SeesNodes: c.BackendReportsNodes, OnlyReports: c.DriftRepairDisabled,
		ReadsPods: c.HasCorePermissions, HandsBack: c.HandBackEnabled, FreesLostNodes: c.LostNodeReleaseEnabled, DeletesStale: c.StaleVADeletionEnabled, Brakes: c.OutageHoldEnabled,
		Remakes: c.RecreateVAEnabled, MarksPods: c.PodConditionsEnabled, RestartsPods: c.PodRestartEnabled, FailsOver: c.FailoverEnabled,
	}
}

// Plan returns the planner's configuration.
func (c Config) Plan() plan.Config {
	p := c.Policy
	return plan.Config{
		Mode: gate.Mode(c.Mode), Retry: backoff.Limits{Start: c.RetryStart, Max: c.RetryMax},
		Policy:          gate.Policy{Unconfirmed: gate.UnconfirmedPolicy(p.Unconfirmed), OutageHold: p.OutageHold, ExemptDrained: p.ExemptDrained, ExemptGone: p.ExemptGone},
		SupportsPublish: c.Attaches, ProbeReportsNodes: c.Trusted, ProbeReportsDetaching: c.SeesDetaching, BackendReportsNodes: c.SeesNodes, DriftRepairDisabled: c.OnlyReports,
		HasCorePermissions: c.ReadsPods, HandBackEnabled: c.HandsBack, LostNodeReleaseEnabled: c.FreesLostNodes, StaleVADeletionEnabled: c.DeletesStale, OutageHoldEnabled: c.Brakes,
		RecreateVAEnabled: c.Remakes, PodConditionsEnabled: c.MarksPods, PodRestartEnabled: c.RestartsPods, FailoverEnabled: c.FailsOver,
	}
}

// Gate returns the window as the gate takes it.
func (w Window) Gate() gate.SettleWindow {
	return gate.SettleWindow{Length: w.Length, Failover: w.Failover, Cause: w.Cause}
}
