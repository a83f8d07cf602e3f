// Host arithmetic on the element types of collectives. Integers wrap, and floats round to nearest.
#pragma once

#include "core/collective.hpp"

namespace rankbench {

/// An element's bytes are the low ones of the result. The value must be in the type's range.
uint64_t element_bits(const ElementType& type, double value);
double element_value(const ElementType& type, uint64_t bits);

/// to = to op from, where `op` is a sum, product, maximum or minimum.
void combine(const ElementType& type, Reduction op, const void* from, void* to, int64_t count);

/// The factor is first rounded to the type.
void scale(const ElementType& type, const void* from, void* to, int64_t count, double factor);

void divide(const ElementType& type, void* values, int64_t count, int divisor);

}  // namespace rankbench
