"""`intarsia runtime`: the C runtime built for a device, and whether an artifact will run on such a build."""
