// One unit, since the header of the vector instructions takes longer to compile than most of the kernels.

#include "vectors.h"
#include "team.h"
#include "dropout.h"
#include "products.h"

#include "attention.c"
#include "cross_entropy.c"
#include "linear.c"
#include "norm.c"
#include "pointwise.c"
