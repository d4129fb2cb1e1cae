//! The messages of `volume.proto`, and the mounts of a task.

use offerd_model::agent::KeptVolume;
use offerd_model::volume::{
    MountedVolume, MountedVolumeParts, VolumeSpec, VolumeSpecParts, VolumeState, VolumeView,
    VolumeViewParts,
};
use offerd_model::{Invalid, Mount, MountParts, VolumeMount, VolumeMountParts};

use super::{field, names, optional, put_optional, put_time, time};
use crate::v1;

impl From<&VolumeSpec> for v1::CreateVolumeRequest {
    fn from(spec: &VolumeSpec) -> Self {
        let VolumeSpecParts { name, role, size, constraints } = spec.clone().into();
        let constraints = constraints.iter().map(|each| each.rule().to_string()).collect();
        Self { name: name.to_string(), role: put_optional(role), size, constraints }
    }
}

impl TryFrom<v1::CreateVolumeRequest> for VolumeSpec {
    type Error = Invalid;

    fn try_from(wire: v1::CreateVolumeRequest) -> Result<Self, Invalid> {
        let v1::CreateVolumeRequest { name, role, size, constraints } = wire;
        let spec = Self::from(VolumeSpecParts {
            name: name.parse()?,
            role: optional(&role)?,
            size,
            constraints: names(&constraints)?,
        });
        spec.validate().map(|()| spec)
    }
}

impl From<VolumeView> for v1::Volume {
    fn from(view: VolumeView) -> Self {
        let VolumeViewParts { id, name, role, agent, size, used, state, writer, created_at } =
            view.into();
        Self {
            id: id.to_string(),
            name: name.to_string(),
            role: role.to_string(),
            agent: agent.to_string(),
            size,
            used,
            state: state.code(),
            writer: put_optional(writer),
            created_at: put_time(created_at),
        }
    }
}

impl TryFrom<v1::Volume> for VolumeView {
    type Error = Invalid;

    fn try_from(wire: v1::Volume) -> Result<Self, Invalid> {
        let v1::Volume { id, name, role, agent, size, used, state, writer, created_at } = wire;
        let view = VolumeViewParts {
            id: id.parse()?,
            name: name.parse()?,
            role: role.parse()?,
            agent: agent.parse()?,
            size,
            used,
            state: VolumeState::from_code(state).unwrap_or(VolumeState::Other),
            writer: optional(&writer)?,
            created_at: time(created_at),
        };
        Ok(view.into())
    }
}

impl From<KeptVolume> for v1::KeptVolume {
    fn from(KeptVolume { id, name, role, size, used }: KeptVolume) -> Self {
        Self { id: id.to_string(), name: name.to_string(), role: role.to_string(), size, used }
    }
}

impl TryFrom<v1::KeptVolume> for KeptVolume {
    type Error = Invalid;

    fn try_from(wire: v1::KeptVolume) -> Result<Self, Invalid> {
        let v1::KeptVolume { id, name, role, size, used } = wire;
        Ok(Self { id: id.parse()?, name: name.parse()?, role: role.parse()?, size, used })
    }
}

impl From<VolumeMount> for v1::VolumeMount {
    fn from(mount: VolumeMount) -> Self {
        let VolumeMountParts { name, path, read_only } = mount.into();
        Self { name: name.to_string(), path, read_only }
    }
}

impl TryFrom<v1::VolumeMount> for VolumeMount {
    type Error = Invalid;

    fn try_from(
        v1::VolumeMount { name, path, read_only }: v1::VolumeMount,
    ) -> Result<Self, Invalid> {
        Ok(VolumeMountParts { name: name.parse()?, path, read_only }.into())
    }
}

impl From<MountedVolume> for v1::MountedVolume {
    fn from(volume: MountedVolume) -> Self {
        let MountedVolumeParts { id, size, mount } = volume.into();
        Self { id: id.to_string(), size, mount: Some(mount.into()) }
    }
}

impl TryFrom<v1::MountedVolume> for MountedVolume {
    type Error = Invalid;

    fn try_from(v1::MountedVolume { id, size, mount }: v1::MountedVolume) -> Result<Self, Invalid> {
        Ok(MountedVolumeParts { id: id.parse()?, size, mount: field(mount)? }.into())
    }
}

impl From<Mount> for v1::Mount {
    fn from(mount: Mount) -> Self {
        let MountParts { source, target, read_only } = mount.into();
        Self { source, target, read_only }
    }
}

impl From<v1::Mount> for Mount {
    fn from(v1::Mount { source, target, read_only }: v1::Mount) -> Self {
        MountParts { source, target, read_only }.into()
    }
}
