// What is parsed when ingot is built, so that compiling a model does not parse it again.
#pragma once

#include "kernels/cpu/library.h"
#include "kernels/cpu/prelude.h"
