"""mmengine's runner."""
