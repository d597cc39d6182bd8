# Written by deploy/write-classes. docs/guides/classes.md says what each class gives.
# On Kubernetes 1.32 and 1.33, change each v1 to v1beta1 and drop each extendedResourceName.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'
  extendedResourceName: nvidia.com/gpu
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vfio.gpu.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'vfio'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: unshared.gpu.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu' && !('sharing' in device.attributes['gpu.nvidia.com'])
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: time-sliced.gpu.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu' && 'sharing' in device.attributes['gpu.nvidia.com'] && device.attributes['gpu.nvidia.com'].sharing == 'time-slicing'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mps.gpu.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu' && 'sharing' in device.attributes['gpu.nvidia.com'] && device.attributes['gpu.nvidia.com'].sharing == 'mps'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-by-memory.gpu.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu' && 'sharing' in device.attributes['gpu.nvidia.com'] && device.attributes['gpu.nvidia.com'].sharing == 'memory'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.6gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.6gb'
  extendedResourceName: nvidia.com/mig-1g.6gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.6gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.6gb+me'
  extendedResourceName: nvidia.com/mig-1g.6gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.12gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.12gb'
  extendedResourceName: nvidia.com/mig-2g.12gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.12gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.12gb+me'
  extendedResourceName: nvidia.com/mig-2g.12gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.24gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.24gb'
  extendedResourceName: nvidia.com/mig-4g.24gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.5gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.5gb'
  extendedResourceName: nvidia.com/mig-1g.5gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.5gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.5gb+me'
  extendedResourceName: nvidia.com/mig-1g.5gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.10gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.10gb'
  extendedResourceName: nvidia.com/mig-1g.10gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.10gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.10gb'
  extendedResourceName: nvidia.com/mig-2g.10gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.20gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.20gb'
  extendedResourceName: nvidia.com/mig-3g.20gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.20gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.20gb'
  extendedResourceName: nvidia.com/mig-4g.20gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.40gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.40gb'
  extendedResourceName: nvidia.com/mig-7g.40gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.10gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.10gb+me'
  extendedResourceName: nvidia.com/mig-1g.10gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.20gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.20gb'
  extendedResourceName: nvidia.com/mig-1g.20gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.20gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.20gb'
  extendedResourceName: nvidia.com/mig-2g.20gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.40gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.40gb'
  extendedResourceName: nvidia.com/mig-3g.40gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.40gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.40gb'
  extendedResourceName: nvidia.com/mig-4g.40gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.80gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.80gb'
  extendedResourceName: nvidia.com/mig-7g.80gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.12gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.12gb'
  extendedResourceName: nvidia.com/mig-1g.12gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.12gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.12gb+me'
  extendedResourceName: nvidia.com/mig-1g.12gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.24gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.24gb'
  extendedResourceName: nvidia.com/mig-1g.24gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.24gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.24gb'
  extendedResourceName: nvidia.com/mig-2g.24gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.47gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.47gb'
  extendedResourceName: nvidia.com/mig-3g.47gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.47gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.47gb'
  extendedResourceName: nvidia.com/mig-4g.47gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.94gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.94gb'
  extendedResourceName: nvidia.com/mig-7g.94gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.48gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.48gb'
  extendedResourceName: nvidia.com/mig-3g.48gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.48gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.48gb'
  extendedResourceName: nvidia.com/mig-4g.48gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.96gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.96gb'
  extendedResourceName: nvidia.com/mig-7g.96gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.18gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.18gb'
  extendedResourceName: nvidia.com/mig-1g.18gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.18gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.18gb+me'
  extendedResourceName: nvidia.com/mig-1g.18gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.35gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.35gb'
  extendedResourceName: nvidia.com/mig-1g.35gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.35gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.35gb'
  extendedResourceName: nvidia.com/mig-2g.35gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.71gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.71gb'
  extendedResourceName: nvidia.com/mig-3g.71gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.71gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.71gb'
  extendedResourceName: nvidia.com/mig-4g.71gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.141gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.141gb'
  extendedResourceName: nvidia.com/mig-7g.141gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.36gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.36gb'
  extendedResourceName: nvidia.com/mig-1g.36gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.36gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.36gb'
  extendedResourceName: nvidia.com/mig-2g.36gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.72gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.72gb'
  extendedResourceName: nvidia.com/mig-3g.72gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.72gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.72gb'
  extendedResourceName: nvidia.com/mig-4g.72gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.144gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.144gb'
  extendedResourceName: nvidia.com/mig-7g.144gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.23gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.23gb'
  extendedResourceName: nvidia.com/mig-1g.23gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.23gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.23gb+me'
  extendedResourceName: nvidia.com/mig-1g.23gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.45gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.45gb'
  extendedResourceName: nvidia.com/mig-1g.45gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.45gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.45gb'
  extendedResourceName: nvidia.com/mig-2g.45gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.90gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.90gb'
  extendedResourceName: nvidia.com/mig-3g.90gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.90gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.90gb'
  extendedResourceName: nvidia.com/mig-4g.90gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.180gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.180gb'
  extendedResourceName: nvidia.com/mig-7g.180gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.47gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.47gb'
  extendedResourceName: nvidia.com/mig-1g.47gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.47gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.47gb'
  extendedResourceName: nvidia.com/mig-2g.47gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.93gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.93gb'
  extendedResourceName: nvidia.com/mig-3g.93gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.93gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.93gb'
  extendedResourceName: nvidia.com/mig-4g.93gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.186gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.186gb'
  extendedResourceName: nvidia.com/mig-7g.186gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.24gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.24gb+me'
  extendedResourceName: nvidia.com/mig-1g.24gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.95gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.95gb'
  extendedResourceName: nvidia.com/mig-3g.95gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.95gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.95gb'
  extendedResourceName: nvidia.com/mig-4g.95gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.189gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.189gb'
  extendedResourceName: nvidia.com/mig-7g.189gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.34gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.34gb'
  extendedResourceName: nvidia.com/mig-1g.34gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.34gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.34gb+me'
  extendedResourceName: nvidia.com/mig-1g.34gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.67gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.67gb'
  extendedResourceName: nvidia.com/mig-1g.67gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.67gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.67gb'
  extendedResourceName: nvidia.com/mig-2g.67gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.135gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.135gb'
  extendedResourceName: nvidia.com/mig-3g.135gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.135gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.135gb'
  extendedResourceName: nvidia.com/mig-4g.135gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.269gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.269gb'
  extendedResourceName: nvidia.com/mig-7g.269gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.35gb.me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.35gb+me'
  extendedResourceName: nvidia.com/mig-1g.35gb.me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.70gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.70gb'
  extendedResourceName: nvidia.com/mig-1g.70gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.70gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.70gb'
  extendedResourceName: nvidia.com/mig-2g.70gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-3g.139gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '3g.139gb'
  extendedResourceName: nvidia.com/mig-3g.139gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.139gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.139gb'
  extendedResourceName: nvidia.com/mig-4g.139gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-7g.278gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '7g.278gb'
  extendedResourceName: nvidia.com/mig-7g.278gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.24gb.gfx.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.24gb+gfx'
  extendedResourceName: nvidia.com/mig-1g.24gb.gfx
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.24gb.me.all.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.24gb+me.all'
  extendedResourceName: nvidia.com/mig-1g.24gb.me.all
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-1g.24gb-me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '1g.24gb-me'
  extendedResourceName: nvidia.com/mig-1g.24gb-me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.48gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.48gb'
  extendedResourceName: nvidia.com/mig-2g.48gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.48gb.gfx.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.48gb+gfx'
  extendedResourceName: nvidia.com/mig-2g.48gb.gfx
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.48gb.me.all.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.48gb+me.all'
  extendedResourceName: nvidia.com/mig-2g.48gb.me.all
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-2g.48gb-me.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '2g.48gb-me'
  extendedResourceName: nvidia.com/mig-2g.48gb-me
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.96gb.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.96gb'
  extendedResourceName: nvidia.com/mig-4g.96gb
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: profile-4g.96gb.gfx.mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig' && device.attributes['gpu.nvidia.com'].profile == '4g.96gb+gfx'
  extendedResourceName: nvidia.com/mig-4g.96gb.gfx
