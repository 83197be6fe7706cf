"""From loops to LLVM IR. One emitter serves every target."""
