#include "checkpoint/encoding.h"
