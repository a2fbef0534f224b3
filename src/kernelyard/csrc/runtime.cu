#include "launchers.h"
#include "platform.h"

const char* kernelyard_error_string(int error) { return kernelyard::error_string(error); }

int kernelyard_current_device(int* device) { return kernelyard::current_device(device); }
int kernelyard_uses_fnuz(int device, bool* fnuz) { return kernelyard::device_uses_fnuz(device, fnuz); }
