//! elfmodel
