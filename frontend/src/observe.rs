//! What an operator and an agent can see of a frontend.
