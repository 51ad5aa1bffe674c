//! The replies that models really give.
