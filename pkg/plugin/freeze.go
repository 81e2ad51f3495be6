package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

const (
	driverUsage   = "The CSI driver; needed only if more than one fits"
	longestReason = 256
	// reportLag is more than a new leader needs for its first report.
	reportLag = 5 * time.Second
)

type brakeResult struct {
	Driver      string    `json:"driver"`
	FrozenUntil time.Time `json:"frozenUntil,omitzero"`
	WindowEnded bool      `json:"windowEnded,omitempty"`
	Message     string    `json:"message"`
}

func (r brakeResult) print(w io.Writer) { printLine(w, "%s: %s", r.Driver, r.Message) }

func (s *session) freezeCommand() *cobra.Command {
	var (
		name, reason string
		length       time.Duration
	)
	cmd := &cobra.Command{
		Use:   "freeze --for=DURATION [--reason=TEXT]",
		Short: "Hold every detach of a driver for a time, as for a restore of etcd",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if length <= 0 || length > api.LongestFreeze {
				return errors.New("--for is required, and must be more than 0 and at most 720h: write --for=30m, for example")
			}
			if reason = strings.TrimSpace(reason); utf8.RuneCountInString(reason) > longestReason {
				return fmt.Errorf("--reason must have at most %d characters", longestReason)
			}
			d, err := s.driverToFreeze(cmd.Context(), name)
			if err != nil {
				return err
			}
			by, err := s.whoAmI(cmd.Context())
			if err != nil {
				printLine(cmd.ErrOrStderr(), "warning: who asks is not recorded: %v", err)
			}
			// The second makes up for what the API server's Date leaves out.
			until := s.client.Clock.Now().Add(length + 2*time.Second - 1).UTC().Truncate(time.Second)
			note := api.FreezeNote{Until: until.Format(time.RFC3339), By: by, Reason: reason}
			if err := s.annotateDriver(cmd.Context(), d, kube.Edit{Set: map[string]string{api.AnnotationFrozenUntil: note.Until, api.AnnotationFreezeNote: note.Encode()}}); err != nil {
				return err
			}
			if d.Lead != diagnose.LeadHoldfast {
				printLine(cmd.ErrOrStderr(), "warning: no Holdfast sidecar of %s is seen to lead. One that starts will heed the freeze, and no other attacher does", d.Name)
			}
			return s.show(cmd.OutOrStdout(), brakeResult{Driver: d.Name, FrozenUntil: until, Message: fmt.Sprintf(
				"detaches are frozen until %s. One that has just passed the gate can still begin within %s. A restore of etcd removes the freeze: see docs/restore-etcd.md.", note.Until, gate.MaxObservationAge)})
		},
	}
	s.addDriver(cmd, &name, driverUsage)
	cmd.Flags().DurationVar(&length, "for", 0, "How long the freeze lasts, such as 30m (required)")
	cmd.Flags().StringVar(&reason, "reason", "", "Why, for whoever finds the freeze")
	return cmd
}

// driverToFreeze fails if a freeze would hold nothing. A Holdfast that has only just taken over looks like another attacher, so that is given time.
func (s *session) driverToFreeze(ctx context.Context, name string) (*diagnose.Driver, error) {
	for began := time.Now(); ; time.Sleep(time.Second) {
		d, err := chooseDriver(s.fleet(ctx), name, func(*diagnose.Driver) bool { return false })
		switch {
		case err != nil, d.WhyFreezeIsIgnored() == "":
			return d, err
		case d.Lead != diagnose.LeadOther, time.Since(began) > reportLag:
			return nil, fmt.Errorf("%s is NOT frozen, and nothing was stored: a freeze would hold nothing, because %s", d.Name, d.WhyFreezeIsIgnored())
		}
	}
}

func (s *session) whoAmI(ctx context.Context) (string, error) {
	client, err := authenticationclient.NewForConfig(s.config)
	if err != nil {
		return "", err
	}
	review, err := client.SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return review.Status.UserInfo.Username, nil
}

func (s *session) thawCommand() *cobra.Command {
	var (
		name   string
		window bool
	)
	cmd := &cobra.Command{
		Use:   "thaw",
		Short: "Lift a freeze, and with --window end the settle window that is open now",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			frozen := func(d *diagnose.Driver) bool { return !d.FrozenUntil.IsZero() || d.FreezeError != "" }
			d, err := chooseDriver(s.fleet(cmd.Context()), name, func(d *diagnose.Driver) bool { return frozen(d) || window && !d.WindowUntil.IsZero() })
			if err != nil {
				return err
			}
			r, edit := brakeResult{Driver: d.Name, Message: "detaches were not frozen."}, kube.Edit{Unset: []string{api.AnnotationFrozenUntil, api.AnnotationFreezeNote}}
			if frozen(d) {
				r.Message = "detaches are no longer frozen."
			}
			if r.WindowEnded = window && !d.WindowUntil.IsZero(); r.WindowEnded {
				edit.Set = map[string]string{api.AnnotationThawedWindow: d.Reports[0].WindowID}
				r.Message += " The settle window is ended."
			} else if window && d.Reporting {
				r.Message += " No settle window is open."
			}
			if err = s.annotateDriver(cmd.Context(), d, edit); err != nil {
				return err
			}
			if why := d.WhyFreezeIsIgnored(); window && !d.Reporting {
				err = errors.New("no window was ended: no sidecar of this driver is seen to report, so it is unknown which is open")
			} else if r.WindowEnded && why != "" {
				return fmt.Errorf("the window of %s may stay open, because %s", d.Name, why)
			}
			return errors.Join(s.show(cmd.OutOrStdout(), r), err)
		},
	}
	s.addDriver(cmd, &name, driverUsage)
	cmd.Flags().BoolVar(&window, "window", false, "Also end the settle window that is open now, and no later one")
	return cmd
}

// chooseDriver takes the named driver. Without a name it takes the only one that
// the command has work for, or else that Holdfast serves, or else that attaches at all.
func chooseDriver(f *diagnose.Fleet, name string, hasWork func(*diagnose.Driver) bool) (*diagnose.Driver, error) {
	if err := f.Unread[diagnose.CSIDrivers]; err != nil {
		return nil, err
	}
	if name = strings.TrimSpace(name); name != "" {
		if d := f.Driver(name); d.Object != nil {
			return d, nil
		}
		return nil, fmt.Errorf("there is no CSIDriver %q, on which a freeze is kept; see kubectl get csidrivers", name)
	}
	for _, fits := range []func(*diagnose.Driver) bool{
		hasWork, func(d *diagnose.Driver) bool { return d.Reporting }, func(d *diagnose.Driver) bool { return len(d.Reports) > 0 }, (*diagnose.Driver).Attaches,
	} {
		var names []string
		for _, d := range f.Drivers(func(d *diagnose.Driver) bool { return d.Object != nil && fits(d) }) {
			names = append(names, d.Name)
		}
		if len(names) == 1 {
			return f.Driver(names[0]), nil
		} else if len(names) > 1 {
			return nil, fmt.Errorf("choose one of %q with --driver", names)
		}
	}
	return nil, errors.New("there is no CSIDriver that attaches volumes, on which a freeze is kept")
}

func (s *session) annotateDriver(ctx context.Context, d *diagnose.Driver, edit kube.Edit) error {
	if !edit.Changes(d.Object) {
		return nil
	}
	return patch(ctx, s.client.Storage.CSIDrivers().Patch, d.Object, edit)
}
