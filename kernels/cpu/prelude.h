// What every generated CPU source includes.
#pragma once

#include "kernels/cpu/loops.h"
#include "kernels/cpu/math.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/vector.h"
#include "kernels/types.h"
#include "runtime/program.h"
