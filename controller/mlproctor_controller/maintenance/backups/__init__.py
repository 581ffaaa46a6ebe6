"""Backups that depend on neither the kind of database nor the kind of blob store."""

from mlproctor_controller.maintenance.backups.copying import filling
from mlproctor_controller.maintenance.backups.making import make
from mlproctor_controller.maintenance.backups.manifest import BackupError, Manifest, read_manifest
from mlproctor_controller.maintenance.backups.restoring import restore
from mlproctor_controller.maintenance.backups.updating import open_backup

__all__ = ["BackupError", "Manifest", "filling", "make", "open_backup", "read_manifest", "restore"]
