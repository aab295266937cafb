/* The tensormap: ARG form, which lists dimensions outermost first, as NumPy does. */
#pragma once

#include "spec.h"

/* `fields` is TYPE, SHAPE, BOX, any number of OPTION=VALUE, and NULL. */
bool tensor_map_parse(TensorMap *map, char **fields, GError **error);
