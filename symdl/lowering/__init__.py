"""From a graph to the stages that `codegen` compiles."""
