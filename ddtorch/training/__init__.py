"""The Lightning modules. Importing this package costs seconds, so only training does it."""
