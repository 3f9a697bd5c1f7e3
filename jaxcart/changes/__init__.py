"""Where a curve jumps or bends, and where its noise changes scale."""
