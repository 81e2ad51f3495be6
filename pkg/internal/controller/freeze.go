package controller

import (
	"cmp"
	"context"
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/events"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// freeze is the operator's freeze as the watch shows it. The gate reads its own.
func (c *Controller) freeze() gate.Freeze { return c.Reader.FreezeOf(c.CSIDriver.Get(c.Driver.Name)) }

// freezeNotice returns what to tell of a change of the freeze, or nothing.
func freezeNotice(was, is gate.Freeze, now time.Time) (notice model.Notice) {
	switch frozen := is.Until.After(now); {
	case was.End.Equal(is.End) && was.ParseError == is.ParseError:
	case is.ParseError != "" && frozen:
		notice = model.Notice{Event: model.InvalidAnnotation, Message: "Detaches are frozen only " + is.Describe()}
	case is.ParseError != "":
		notice = model.Notice{Event: model.InvalidAnnotation, Message: "Detaches are no longer frozen. They were " + is.Describe()}
	case frozen:
		notice = model.Notice{Event: model.DetachesFrozen, Message: "Detaches are frozen " + is.Describe() + "."}
	case was.Until.After(now):
		notice = model.Notice{Event: model.DetachesThawed, Message: "Detaches are no longer frozen."}
	}
	return notice
}

// watchFreeze tells people of each freeze and thaw, and has the holds rechecked.
func (c *Controller) watchFreeze(ctx context.Context) {
	c.CSIDriver.OnChange(func(old, driver *storagev1.CSIDriver) {
		if driver != nil {
			c.Window.Thaw(strings.TrimSpace(driver.Annotations[api.AnnotationThawedWindow]))
		}
		if notice := freezeNotice(c.Reader.FreezeOf(old), c.Reader.FreezeOf(driver), time.Now()); notice.Event != "" {
			c.Events.Record(events.Driver(c.Driver.Name, cmp.Or(driver, old).UID), notice)
		}
		c.locked(func() { c.planner.InvalidateHolds(time.Now()) })
	})
	// A freeze ends by the API server's clock, which can jump.
	wasFrozen := false
	go wait.UntilWithContext(ctx, func(context.Context) {
		if frozen := c.freeze().Until.After(time.Now()); frozen {
			wasFrozen = true
		} else if wasFrozen {
			wasFrozen = false
			c.locked(func() { c.planner.InvalidateHolds(time.Now()) })
		}
	}, time.Second)
	c.CSIDriver.Run(ctx)
}
