"""The generators of OpenCL C 1.2. They make text, and know nothing of pyopencl or of any device."""
