"""A Nova driver that runs nothing, and shares its state with hypervisor.go as empty files."""
import pathlib
import threading

from nova.virt import fake
from state import create, stall

STATE = pathlib.Path("hypervisor")


def plug(connection_info, instance):
    return STATE / "plugged" / connection_info["serial"] / instance.uuid


class Driver(fake.FakeDriver):
    def get_host_ip_addr(self):
        return fake.CONF.my_ip

    def spawn(self, context, instance, *args, **kwargs):
        super().spawn(context, instance, *args, **kwargs)
        create(STATE / "spawned" / instance.uuid)

    def attach_volume(self, context, connection_info, instance, *_args, **_kwargs):
        stall(STATE / "stalled" / connection_info["serial"])
        if instance.uuid in self.instances:
            create(plug(connection_info, instance))

    def detach_volume(self, context, connection_info, instance, *_args, **_kwargs):
        stall(STATE / "stalled" / connection_info["serial"])
        plug(connection_info, instance).unlink(missing_ok=True)

    def destroy(self, context, instance, *args, **kwargs):
        super().destroy(context, instance, *args, **kwargs)
        for path in list(STATE.glob(f"plugged/*/{instance.uuid}")):
            path.unlink()

    def finish_migration(self, context, migration, instance, *_args, **_kwargs):
        # Nova has now swapped the server's attachments for new ones, which it
        # would complete next.
        create(STATE / "resizing" / instance.uuid)
        threading.Event().wait()
