"""The loop and what serves it. It knows no concrete layer, guard or provider."""
