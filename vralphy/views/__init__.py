"""What people and scripts see. Views read events and decide nothing."""
