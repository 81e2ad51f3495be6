"""A Cinder volume driver that stores no data, and shares its state with direct.go as files."""
import pathlib
import threading

from cinder.volume import driver
from state import create, stall

STATE = pathlib.Path("storage")


def nothing(*_args, **_kwargs):
    return None


def block_forever(*_args, **_kwargs):
    threading.Event().wait()


class Driver(driver.VolumeDriver):
    VERSION = "1"

    check_for_setup_error = create_volume = delete_volume = nothing
    create_export = ensure_export = remove_export = nothing
    # The volume keeps the status extending or backing-up.
    extend_volume = get_backup_device = block_forever

    def initialize_connection(self, volume, connector, **_kwargs):
        stall(STATE / "stalled" / volume.id)
        create(STATE / "exported" / volume.id / connector["host"])
        return {"driver_volume_type": "fake", "data": {"volume_id": volume.id}}

    def terminate_connection(self, volume, connector, **_kwargs):
        stall(STATE / "stalled" / volume.id)
        (STATE / "exported" / volume.id / connector["host"]).unlink(missing_ok=True)

    def get_volume_stats(self, refresh=False):
        return {
            "volume_backend_name": "storage",
            "vendor_name": "Holdfast",
            "driver_version": self.VERSION,
            "storage_protocol": "iSCSI",
            "total_capacity_gb": "infinite",
            "free_capacity_gb": "infinite",
            "reserved_percentage": 0,
        }
