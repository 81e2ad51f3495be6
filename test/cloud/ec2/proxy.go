package ec2

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Slots is how many volumes an instance takes.
	Slots = 32
	// changeTime is how long a volume is attaching or detaching.
	changeTime = 1500 * time.Millisecond
	// driverKey tells the driver's requests from the sidecar's.
	driverKey = "dummy-driver"
)

// attachment is what moto leaves out. moto has the volume attached for as long as this exists.
type attachment struct {
	instance, device, state string
	backdated, plugged      bool
}

func refuse(code, format string, args ...any) Refusal {
	return Refusal{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

// ServeHTTP is the EC2 endpoint.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_ = r.ParseForm() // moto refuses a request without a form
	body, err := c.answer(r.Form.Get("Action"), r.Form, strings.Contains(r.Header.Get("Authorization"), driverKey))
	if refusal, ok := errors.AsType[Refusal](err); ok {
		refusal.Write(w)
	} else if err != nil {
		Refusal{http.StatusInternalServerError, "InternalError", err.Error()}.Write(w)
	} else {
		fmt.Fprint(w, body)
	}
}

func (c *Cloud) answer(action string, form url.Values, toDriver bool) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests[action]++
	switch {
	case c.revoked:
		return "", Denied
	case c.instancesDenied && action == "DescribeInstances" && !toDriver:
		return "", Unauthorized
	case c.throttled || !c.bucket(action).Allow():
		return "", Throttled
	case action == "AttachVolume":
		return c.attach(form)
	case action == "DetachVolume":
		return c.detach(form)
	case action == "FailoverVolumes":
		return c.failOverVolume(form)
	}
	body, err := call(c.moto, action, form)
	switch action {
	case "DescribeVolumes":
		body = attachmentSet.ReplaceAllStringFunc(body, c.withState)
		body = volumeThroughZone.ReplaceAllStringFunc(body, c.addReplicaZones)
	case "DescribeInstances":
		body = c.withHibernation(body)
	}
	return body, err
}

// bucket gives each action a budget of its own, and the least to those that change something.
func (c *Cloud) bucket(action string) *rate.Limiter {
	if c.buckets[action] == nil {
		c.buckets[action] = rate.NewLimiter(5, 50)
		if strings.HasPrefix(action, "Describe") {
			c.buckets[action] = rate.NewLimiter(20, 100)
		}
	}
	return c.buckets[action]
}

var (
	attachmentSet = regexp.MustCompile(`(?s)<attachmentSet>.*?</attachmentSet>`)
	attachTime    = regexp.MustCompile(`<attachTime>[^<]*`)
	volumeID      = regexp.MustCompile(`vol-\w+`)
)

func (c *Cloud) withState(set string) string {
	handle := volumeID.FindString(set)
	a := c.attachments[handle]
	if a == nil {
		return set
	}
	if a.backdated {
		set = attachTime.ReplaceAllString(set, "<attachTime>"+time.Now().Add(-time.Hour).UTC().Format(time.RFC3339))
	}
	state := a.state
	if state == "detaching" && c.jammed.Has(handle) {
		state = "busy"
	}
	return strings.Replace(set, "<status>attached<", "<status>"+state+"<", 1)
}

// withHibernation relies on moto, which writes an instance's stateReason before its ID.
func (c *Cloud) withHibernation(body string) string {
	parts := strings.SplitAfter(body, "</instanceId>")
	for i, part := range parts {
		if c.hibernated.HasAny(instanceID.FindAllString(part, -1)...) {
			parts[i] = strings.ReplaceAll(part, ShutDown, Hibernation)
		}
	}
	return strings.Join(parts, "")
}

func (c *Cloud) attach(form url.Values) (string, error) {
	handle, instance := form.Get("VolumeId"), form.Get("InstanceId")
	switch {
	case c.terminated.Has(instance):
		return "", refuse("IncorrectState", "Instance %s is neither running nor stopped.", instance)
	case c.attachments[handle] != nil:
		return "", refuse("VolumeInUse", "%s has an attachment already.", handle)
	case len(c.volumesOf(instance)) >= Slots:
		return "", refuse("AttachmentLimitExceeded", "Instance %s takes %d volumes.", instance, Slots)
	}
	body, err := call(c.moto, "AttachVolume", form)
	if err == nil {
		c.change(handle, &attachment{instance: instance, device: form.Get("Device"), state: "attaching"})
	}
	return body, err
}

func (c *Cloud) detach(form url.Values) (string, error) {
	handle, instance := form.Get("VolumeId"), form.Get("InstanceId")
	if _, err := call(c.moto, "DescribeVolumes", url.Values{"VolumeId.1": {handle}}); err != nil {
		return "", err
	}
	switch a := c.attachments[handle]; {
	case a == nil:
		return "", refuse("IncorrectState", "Volume %s is available.", handle)
	case a.instance != instance:
		return "", refuse("InvalidAttachment.NotFound", "Volume %s is not on instance %s.", handle, instance)
	case a.state != "detaching":
		c.change(handle, &attachment{instance: instance, device: a.device, state: "detaching", plugged: a.plugged})
	}
	return fmt.Sprintf("<DetachVolumeResponse><volumeId>%s</volumeId><instanceId>%s</instanceId><status>detaching</status></DetachVolumeResponse>", handle, instance), nil
}

// change needs mu. It ends an in-between state in its time, unless another has replaced it.
func (c *Cloud) change(handle string, a *attachment) {
	c.attachments[handle] = a
	stalled := c.stalls[handle]
	time.AfterFunc(changeTime, func() {
		if stalled != nil {
			<-stalled
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case c.attachments[handle] != a:
		case a.state == "attaching":
			a.state, a.plugged = "attached", true
			c.plug(handle, a.instance, true)
		default:
			c.unplug(handle)
		}
	})
}

func (c *Cloud) volumesOf(instance string) (handles []string) {
	for handle, a := range c.attachments {
		if a.instance == instance {
			handles = append(handles, handle)
		}
	}
	return handles
}
