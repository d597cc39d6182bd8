"""Works out the pods that operators and autoscalers would make, and finds the GPU work that remains."""
