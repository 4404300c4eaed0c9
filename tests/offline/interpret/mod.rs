//! Apps with `interpret`: Flux's and Argo CD's objects as child Apps.

mod application_sets;
mod argocd;
mod children;
mod flux;
mod locations;
mod onboarding;
mod policies;
mod secrets;
mod sync;
