"""What runs in a worker's process: the plugin, and a rank with its boosting loop."""
