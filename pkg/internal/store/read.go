package store

import (
	"context"
	"errors"

	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// Reread brings the caches up to date for an attachment: with its VA, with its PV and
// CSINode if they lack them, and with every PV of the volume if it is unsure of a write.
// pvError says what is wrong with a PV that exists, and that the cache does not keep.
func (s *Store) Reread(ctx context.Context, c *model.Attachment, unsure bool) (pvError string, _ error) {
	ctx = withoutBodyLogs(ctx)
	var failures []error
	if unsure || !c.IsVA() {
		for _, pv := range s.pvs.By(byHandle, c.Handle) {
			_, err := s.pvs.Fetch(ctx, pv.Name)
			failures = append(failures, err)
		}
	}
	if c.IsVA() {
		_, err := s.vas.Fetch(ctx, c.Key.Name)
		failures = append(failures, err)
	}
	if c.IsActiveVA() && c.PV != "" {
		pv, err := s.pvs.Find(ctx, c.PV)
		if failures = append(failures, err); pv != nil {
			_, err = volume.FromPV(s.driver, pv)
			pvError = textOf(err)
		}
	}
	if c.IsActiveVA() {
		_, err := s.csiNodes.Find(ctx, c.Node)
		failures = append(failures, err)
	}
	return pvError, errors.Join(failures...)
}
