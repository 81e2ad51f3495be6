"""Cinder's volume and backup services, scheduler and API, in one process."""
import eventlet

eventlet.monkey_patch()  # before anything imports socket or threading

import threading
import time

import launch
from cinder import objects

objects.register_all()

from cinder import rpc, service
from cinder.common import config
from cinder.db import migration
from oslo_log import log

config.CONF([], project="cinder", default_config_files=["cinder.conf"])
log.setup(config.CONF, "cinder")
rpc.init(config.CONF)

launch.create_databases("cinder")
migration.db_sync()

service.Service.create(
    binary="cinder-volume", host=f"{config.CONF.host}@storage", service_name="storage", coordination=True
).start()
scheduler = service.Service.create(binary="cinder-scheduler")
scheduler.start()
while not scheduler.manager.driver.is_ready():
    time.sleep(0.1)

service.Service.create(binary="cinder-backup", service_name="backup", coordination=True).start()
service.WSGIService("osapi_volume").start()
threading.Event().wait()
