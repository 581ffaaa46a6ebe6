"""Programs that are copied into sandboxes and task folders. They import nothing of mlproctor."""
