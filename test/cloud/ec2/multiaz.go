package ec2

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// replicaZones are the zones of a Multi-AZ volume, which moto does not implement.
type replicaZones struct{ active, standby string }

// EnableMultiAZ is cloud.EC2's.
func (c *Cloud) EnableMultiAZ(handle string) {
	defer c.lock()()
	c.multiAZ[handle] = replicaZones{active: PrimaryZone, standby: StandbyZone}
}

// NewStandbyMachine is cloud.EC2's.
func (c *Cloud) NewStandbyMachine() string { return c.runInstance(StandbyZone) }

// failOverVolume needs mu. The API reference of FailoverVolumes does not require the volume to be detached.
func (c *Cloud) failOverVolume(form url.Values) (string, error) {
	handle, sourceZone := form.Get("VolumeId"), form.Get("SourceActiveAvailabilityZone")
	zones, isMultiAZ := c.multiAZ[handle]
	if !isMultiAZ || zones.active != sourceZone {
		return "", refuse("InvalidParameterValue", "Volume %s is not a Multi-AZ volume with its active replica in %s.", handle, sourceZone)
	}
	c.multiAZ[handle] = replicaZones{active: zones.standby, standby: zones.active}
	return "<FailoverVolumesResponse></FailoverVolumesResponse>", nil
}

// volumeThroughZone matches a volume in moto's DescribeVolumes response, from its ID to its zone.
var volumeThroughZone = regexp.MustCompile(`(?s)<volumeId>[^<]*</volumeId>\s*<size>.*?</availabilityZone>`)

// addReplicaZones needs mu. It rewrites a match of volumeThroughZone.
func (c *Cloud) addReplicaZones(item string) string {
	zones, isMultiAZ := c.multiAZ[volumeID.FindString(item)]
	if !isMultiAZ {
		return item
	}
	return strings.Replace(item, PrimaryZone, zones.active, 1) + fmt.Sprintf(
		"<multiAvailabilityZoneConfiguration><configurationType>multi-az-1</configurationType><standbyAvailabilityZoneSet>"+
			"<item><availabilityZone>%s</availabilityZone></item></standbyAvailabilityZoneSet></multiAvailabilityZoneConfiguration>", zones.standby)
}
