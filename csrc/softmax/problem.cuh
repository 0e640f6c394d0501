// What every rung of softmax takes: rows of `Element`, which become rows of `Result`.
#pragma once

#include "common/rows/combine.cuh"
#include "common/rows/rows.cuh"

namespace cookbook::softmax {

using namespace rows;

using Element = ELEMENT;
using Result = RESULT;
using Input = Rows<const Element>;
using Output = Rows<Result>;

}  // namespace cookbook::softmax
