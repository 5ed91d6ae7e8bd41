"""ROS messages in and out, without importing ROS. Bags and the live node share this."""
