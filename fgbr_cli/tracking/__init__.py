"""Association of detections over time, and temporal smoothing."""
