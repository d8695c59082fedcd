"""What runs in the scheduler's process: the plugin, with its leases, trackers and watch on the workers."""
