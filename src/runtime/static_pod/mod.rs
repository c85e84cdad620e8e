//! The member as a static pod.
