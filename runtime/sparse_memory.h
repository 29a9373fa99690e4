// Host memory that starts as zeros, and takes up a page only once that is written.
#pragma once

#include "kernels/types.h"

namespace ingot::rt {

void* map_sparse(i64 bytes);  // Null if there is no room.
void unmap_sparse(char* memory, i64 bytes);

// These take time for the pages that are written, and next to none for the others.
void clear_sparse(char* memory, i64 bytes);
void copy_sparse(char* to, const char* from, i64 bytes);

}  // namespace ingot::rt
