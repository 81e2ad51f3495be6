package plugin

import (
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

func TestDoctorNamesAStockLeaderBeforeTheSwap(t *testing.T) {
	const driver = "disk.test"
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	fleet := diagnose.NewFleet(diagnose.Objects{
		Now: now, CSIDrivers: []*storagev1.CSIDriver{{ObjectMeta: metav1.ObjectMeta{Name: driver}}},
		Leases: []*coordinationv1.Lease{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: api.LeaseName(driver)},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("stock-0"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(now))},
		}},
	})
	var c checkup
	c.checkLeader(fleet.Driver(driver), now)
	if len(c.findings) != 1 || c.findings[0].OK || !strings.Contains(c.findings[0].Finding, "stock-0 holds the Lease kube-system/"+api.LeaseName(driver)+", and no Holdfast") {
		t.Errorf("%+v", c.findings)
	}
}
