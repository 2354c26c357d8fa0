"""The patcher, snapshots, the journal and undo."""
